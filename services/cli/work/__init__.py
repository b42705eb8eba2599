"""`hawser work`, which makes an agent of any command."""

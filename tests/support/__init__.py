"""What tests share: real bridges, real clients."""

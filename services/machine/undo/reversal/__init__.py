"""Plans the steps that take changes back, against what is on the disk now. Nothing here changes a root."""

"""A controller's side of its EC2 pools."""

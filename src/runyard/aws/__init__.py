"""Instances and the stack. Importing anything here but `names` needs the `aws` extra."""

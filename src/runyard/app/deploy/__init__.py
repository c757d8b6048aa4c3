"""`aws deploy`, `aws destroy` and `aws bake`."""

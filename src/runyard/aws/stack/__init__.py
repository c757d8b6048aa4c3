"""The CloudFormation stack, and what must be there around it."""

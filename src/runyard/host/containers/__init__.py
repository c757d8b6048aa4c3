"""Runners in containers. One launcher serves both a Docker API (`engine`) and Kubernetes (`host.pods`)."""

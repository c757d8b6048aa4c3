"""A Kubernetes namespace as the platform of the container launcher."""

"""`runyard doctor`: checks that change nothing, each of which names its fix."""

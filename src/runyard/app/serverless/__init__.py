"""The controller as a Lambda, and the way in to it. Only `access` may import the store or the web."""

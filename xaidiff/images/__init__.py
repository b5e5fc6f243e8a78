"""Reading a photo as people save it, and framing it for a model."""

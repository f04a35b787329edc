"""The Docker engine, the lab's images and the sandbox."""

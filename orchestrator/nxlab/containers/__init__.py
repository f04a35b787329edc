"""These modules talk to the Docker engine, build the lab's images and run the sandbox."""

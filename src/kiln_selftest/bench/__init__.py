"""The side of `kiln bench` that runs inside an image: workloads, and a worker that times them."""

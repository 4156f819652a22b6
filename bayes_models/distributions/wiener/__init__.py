"""The first-passage distribution of the Wiener diffusion."""

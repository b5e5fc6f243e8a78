"""A reason differs between real images, and flips the decision when it is moved between them."""

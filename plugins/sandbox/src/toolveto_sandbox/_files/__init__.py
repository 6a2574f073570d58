"""From a policy's rules on paths to the masks that hide files, and keep them from being changed."""

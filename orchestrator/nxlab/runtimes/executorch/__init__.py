"""ExecuTorch's runtime runs a .pte, in nxlab's own runner or in the executor_runner that a user has built."""

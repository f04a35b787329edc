"""A job's life: submit/ takes it in, queue/ finds it devices, attempt/ runs it, and kinds/ says what to launch."""

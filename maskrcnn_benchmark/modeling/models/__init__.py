"""The kinds of model. Each file or folder here, beside the shared ones, registers one."""

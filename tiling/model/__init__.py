"""What can be known about a kernel's speed on a GPU without having one."""

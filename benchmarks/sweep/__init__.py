"""Every operation of the product, timed on a usual input and on a large one."""

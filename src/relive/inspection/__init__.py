"""What the command line needs to look inside saved buffers. Internal."""

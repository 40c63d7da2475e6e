"""Internal: pictures and video as bytes, through libjpeg-turbo and FFmpeg."""

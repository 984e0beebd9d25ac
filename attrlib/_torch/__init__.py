"""Speed and precision for small torch functions. Nothing here changes what is computed."""

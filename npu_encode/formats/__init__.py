"""Files: the containers of compiled models, a module each."""

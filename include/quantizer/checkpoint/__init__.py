"""Reading a model as people publish it. Nothing here runs a repo's code or needs torch to read a header."""

TEMPLATES = "additional_chat_templates"  # The only subfolder of a repo that is read.

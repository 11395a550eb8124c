"""Model servers as rows, who uses each, and the one function that makes what runs match them."""

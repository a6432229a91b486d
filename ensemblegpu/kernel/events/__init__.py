"""When events fire, and what firing does."""

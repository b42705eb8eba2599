"""OAuth 2.1 beside static keys. A grant is one child key, whose id stays while its tokens rotate."""

"""The model APIs: what their requests and replies mean, whichever library carries them."""

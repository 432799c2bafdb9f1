"""Users' own Gymnasium environments."""

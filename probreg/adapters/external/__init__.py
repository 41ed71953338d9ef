"""Users' functions and other libraries' fits as back ends."""

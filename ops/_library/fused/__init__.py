"""Groups of operators that run faster as one. The runtime finds them in a net, and these classes lower them."""

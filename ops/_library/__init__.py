"""The built-in operators: a family to a file or a folder. Importing a module registers its operators."""

"""The scripts that made the weights which the package ships."""

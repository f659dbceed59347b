"""The AWS implementation of the Cloud port."""

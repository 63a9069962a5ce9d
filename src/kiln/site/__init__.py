"""The site's settings: where packages, images and helper programs come from."""

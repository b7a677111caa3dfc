"""From a pile of images to labels: `herding` chooses the images, and `review` shows them to a person."""

"""What a method is given beside the images and that needs no learning."""

# The model's material; training derives it for a new detector. Changing one of these values gives the material instead.
defaults: [trackml]
auto: true

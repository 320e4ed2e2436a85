# The field that the model or the events' format states. Changing one of these values gives the field instead.
defaults: [trackml]
auto: true

# Fitted to true track segments; weakest at the far corners.
centre: [-150.0, -150.0, -150.0]  # mm: the challenge's solenoid is off the origin
coefficients:  # Bz = sum of c[a][b] r^2a z^2b tesla, with r and z in metres from the centre
  - [1.994351, -0.07833, -0.000048, -0.00274, 0.000221]
  - [0.09194, 0.00631, 0.00478, -0.000836]
  - [-0.075037, 0.040797, -0.004627]

"""Inverse kinematics as constrained least squares: with weights, a rest posture, a centre of mass and obstacles.

It minimises a *cost*, within the limits and with every pair of shapes at least the margin apart:

    |weight * error|^2 / 2  +  |rest_weight * (q - rest)|^2 / 2  +  pull * |q - initial|^2 / 2

The first term is the *misfit*. The *pull* is tiny. It breaks ties, so that the optimum is one point, the nearest to
`initial`, and has a derivative. Its size beside the other terms is why all the arithmetic is in float64.

The code speaks of that problem as of springs that pull on the robot:

| word | meaning |
|---|---|
| Stiffness, compliance | A squared weight; the inverse of that of a contact. |
| Force, effort | The gradient of the cost in an error; its gradient in a joint's velocity. |
| Gap, push | By how much a constraint is met; its Lagrange multiplier. |
| Clearance | The distance that a descent aims for: the margin, and a little for rounding. |
| Attempt, refinement | The descents from one start; those that take the best attempt to the true optimum. |
| Bystander | A column that moves colliders, but no target. |
"""

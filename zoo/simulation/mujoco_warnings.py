"""MuJoCo's warnings of an unstable simulation. Importing this module loads MuJoCo."""

import mujoco

# The counters of bad positions, velocities and accelerations, after which MuJoCo resets silently.
INSTABILITY_WARNINGS = slice(
    int(mujoco.mjtWarning.mjWARN_BADQPOS), int(mujoco.mjtWarning.mjWARN_BADQACC) + 1
)

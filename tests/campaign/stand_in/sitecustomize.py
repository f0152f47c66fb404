"""Gives OpenMM a GPU platform that Reference runs, in any process with STAND_IN_GPUS set.

That variable names a JSON file. It holds the ``platform``, and for each of its ``devices`` the
error that opening it gives, or null. A device in ``failing`` opens, but cannot run a real system,
and one in ``garbling`` gives NaN.
The messages and the rule on boxes are those of OpenMM 8.6's CUDA plugin.
"""

import json
import os
from pathlib import Path


def install(setattr=setattr):
    import openmm

    from adaptive_fs.engine import gpus

    real_context, real_platform = openmm.Context, openmm.Platform.getPlatformByName

    def machine():
        return json.loads(Path(os.environ["STAND_IN_GPUS"]).read_text())

    class Platform:
        def getPropertyNames(self):
            return ["Precision", "DeviceName", "OpenCLPlatformIndex", "OpenCLPlatformName"]

        def getPropertyValue(self, context, name):
            return context.properties[name]

    class Context(real_context):
        def __init__(self, system, integrator, platform, properties=()):
            self.is_rectangular = self.garbles = False
            if isinstance(platform, Platform):
                self.open(system, dict(properties))
                platform, properties = real_platform("Reference"), {}
            super().__init__(system, integrator, platform, dict(properties))

        def open(self, system, properties):
            found, index = machine(), int(properties.get("DeviceIndex", 0))
            if index >= len(found["devices"]):
                raise openmm.OpenMMException(f"Illegal value for DeviceIndex: {index}")
            if found["devices"][index]:
                raise openmm.OpenMMException(found["devices"][index])
            if system.getNumParticles() > 1 and index in found.get("failing", ()):
                raise openmm.OpenMMException("Error invoking kernel: CUDA_ERROR_LAUNCH_FAILED")
            self.garbles = system.getNumParticles() > 1 and index in found.get("garbling", ())
            names = found.get("names", ["Large"] * len(found["devices"]))
            self.properties = properties | {"DeviceName": names[index], "OpenCLPlatformIndex": "0"}
            self.properties["OpenCLPlatformName"] = found.get("vendor", "NVIDIA CUDA")
            _, b, c = system.getDefaultPeriodicBoxVectors()
            self.is_rectangular = not (b.x or c.x or c.y)

        def getState(self, *wanted, **named):
            if self.garbles:
                raise openmm.OpenMMException("Particle coordinate is NaN.")
            return super().getState(*wanted, **named)

        def setPeriodicBoxVectors(self, a, b, c):
            if self.is_rectangular and (b[0] or c[0] or c[1]):
                raise openmm.OpenMMException("The box shape has changed to triclinic.")
            super().setPeriodicBoxVectors(a, b, c)

    def by_name(name):
        return Platform() if name == machine()["platform"] else real_platform(name)

    setattr(openmm, "Context", Context)
    setattr(openmm.Platform, "getPlatformByName", staticmethod(by_name))
    setattr(gpus, "installed_platforms", lambda: ["Reference", "CPU", machine()["platform"]])


if __name__ == "sitecustomize" and "STAND_IN_GPUS" in os.environ:
    install()

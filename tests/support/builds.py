"""The three builds under which the shared source models are checked."""

_U55 = {
    "accelerator_config": "ethos-u55-128",
    "system_config": "Ethos_U55_High_End_Embedded",
    "memory_mode": "Shared_Sram",
}
_U65 = {"accelerator_config": "ethos-u65-512", "system_config": "Ethos_U65_High_End", "memory_mode": "Dedicated_Sram"}
BUILDS = {
    "standard": {**_U55, "config": ["Arm/vela.ini"]},
    "size": {**_U55, "config": ["Arm/vela.ini"], "optimise": "Size"},
    "u65": {**_U65, "config": ["Arm/vela.ini"]},
}

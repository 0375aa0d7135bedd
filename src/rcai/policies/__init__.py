"""The kinds of policy. A policy is a kind and its arrays."""

KINDS = {
    "network": "rcai.policies.networks:act",
    "module": "rcai.policies.module:refuse",
    "linear": "rcai.policies.exact:linear",
}
"""Each kind's `Act`. A built-in task adds its own through `BuiltIn.policies`."""

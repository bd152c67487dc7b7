name: rangeprof check
description: Hold saved profiles to a policy, with annotations and a step summary.
inputs:
  profiles:
    description: The profiles, one path or glob a line.
    required: true
  policy:
    description: A TOML policy. With neither this nor args, the gate is plain f16 and all that any backend narrows.
    default: ""
  args:
    description: More flags for rangeprof check, such as --backend vulkan.
    default: ""
  junit:
    description: A file to write the result to as JUnit, in place of the text report.
    default: ""
runs:
  using: composite
  steps:
    # Inputs go through the environment, so that none is read as shell code.
    - shell: bash
      env:
        PROFILES: ${{ inputs.profiles }}
        POLICY: ${{ inputs.policy }}
        ARGS: ${{ inputs.args }}
        JUNIT: ${{ inputs.junit }}
      run: '"$GITHUB_ACTION_PATH/.ci/action"'

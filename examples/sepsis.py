"""Certify a policy that beats the clinicians' survival rate in ICU-Sepsis. Needs the extra [sepsis].

ICU-Sepsis is a benchmark that Kartik Choudhary, Dhawal Gupta and Philip S. Thomas built from MIMIC-III records
("ICU-Sepsis: A Benchmark MDP Built from Real Medical Data", Reinforcement Learning Conference, 2024).
Its makers warn that it is for research on algorithms, and must not guide medical practice. So is this example.
"""

import gymnasium as gym

import goodpolicy as gp

CLINICIAN_VALUE = 0.778  # The value of the policy estimated from the records.

env = gym.make("icu_sepsis:Sepsis/ICU-Sepsis-v2")  # It lists each state's admissible actions in `info`.
features = env.unwrapped.state_cluster_centers
result = gp.find(env, threshold=0.8, horizon=50, return_range=(0, 1), state_features=features, rng=0)
print(result)
print(f"The clinicians' policy has a value of {CLINICIAN_VALUE}.")

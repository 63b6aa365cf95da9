command=$(readme_command 2)
bash -ec "$command"

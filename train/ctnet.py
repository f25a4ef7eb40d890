"""Train CTNet on stacks of slices."""

from train.command import training_command

main = training_command("ctnet")

if __name__ == "__main__":
    main()

"""Train E2D, a classifier of single slices."""

from train.command import training_command

main = training_command("e2d")

if __name__ == "__main__":
    main()

"""Train a network of your own."""

from train.command import training_command

main = training_command("custom")

if __name__ == "__main__":
    main()

"""Train the CNN-RNN baseline on whole scans."""

from train.command import training_command

main = training_command("baseline")

if __name__ == "__main__":
    main()

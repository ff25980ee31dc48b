from mistral_triton.commands.main import main

main()
